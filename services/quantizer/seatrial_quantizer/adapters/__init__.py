"""PEFT adapters: what they change in their base, and how they are merged or served beside it."""
