"""Each site's way of stating the stand-ins' data. An answer is a body, or a status and a body."""
