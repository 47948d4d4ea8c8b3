"""Reading and importing datasets, and the tables that users save or type."""
