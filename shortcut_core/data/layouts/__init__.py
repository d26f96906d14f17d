"""Recognises the ways in which a folder can hold classes and splits."""
