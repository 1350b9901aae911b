"""Fits Seatrial's own judge to its examples, and writes the weights that are shipped."""

from safetensors.torch import save_file

from seatrial_scorer.judges.head import SHIPPED, Head

if __name__ == "__main__":
    head = Head()
    save_file({head.version: head.fit()}, SHIPPED)
