"""Running a command's work in a worker process, which is started again without the plugin that brought it down."""
