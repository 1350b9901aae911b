apiVersion: v2
name: seatrial
description: Takes a Hugging Face chat model from one event to a quantized, checked, scored and profiled service.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
