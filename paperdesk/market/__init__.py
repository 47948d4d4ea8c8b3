"""Bar panels, point-in-time views, calendars and corporate actions."""
