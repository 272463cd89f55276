"""The model files on disk, and the models that are loaded from them."""
