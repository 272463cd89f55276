"""`sartor label`: a page on which a person labels photos, with a model's help."""
