"""Deployment of policies: ONNX export and an HTTP service."""
