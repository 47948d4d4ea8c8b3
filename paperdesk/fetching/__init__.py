"""Getting data from services that throttle, revise, ban and hang."""
