"""What the two A-share feeds share."""
