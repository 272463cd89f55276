"""Serves model files over gRPC and HTTP."""
