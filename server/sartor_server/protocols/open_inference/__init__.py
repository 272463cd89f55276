"""The Open Inference Protocol, which Triton and KServe speak, over gRPC and REST."""
