"""Hub access, safe loading, quantization schemes and classifiers."""
