"""Pretrained networks that turn a picture into features. They are never trained here."""
