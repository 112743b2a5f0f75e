"""Whether slots are the same from run to run, and hold the true factors."""
