"""The commands. Each imports heavy modules only when it runs, so that `status` and `--help` start quickly."""

# The headings under which `--help` lists the commands.
RUN_HEADING = "Run the desk"
RESEARCH_HEADING = "Study history"
DESK_HEADING = "Look at the desk"
CONTROL_HEADING = "Steer an account"
ADMIN_HEADING = "Set up and look after"
AGENTS_HEADING = "Write an agent"
