"""Reading datasets and the tables that users save or type."""
