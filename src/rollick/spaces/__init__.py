"""Codecs between samples of any fixed-size Gymnasium space and flat numeric rows."""
