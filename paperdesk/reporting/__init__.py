"""Results for people to read: HTML pages, charts, CSV files and formatted text."""
