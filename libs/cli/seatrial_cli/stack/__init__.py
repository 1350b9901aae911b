"""The whole platform on one machine: its servers, their installer, and a supervisor."""
