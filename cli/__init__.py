"""The command line. It only parses arguments and prints results, and no other part of paperdesk imports it."""
