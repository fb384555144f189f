"""The bandwidths that X alone decides: the max-variance and median rules."""
