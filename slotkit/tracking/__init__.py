"""Following objects through the frames of a video, and writing the results."""
