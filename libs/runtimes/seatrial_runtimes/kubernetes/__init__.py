"""Jobs as batch Jobs, and model services as KServe InferenceServices."""
