"""Turns image files into model input. Pillow and OpenCV load only with these modules."""
