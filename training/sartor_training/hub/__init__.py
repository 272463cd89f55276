"""Pretrained networks from the Hugging Face hub or a folder, as backbones or to import whole."""
