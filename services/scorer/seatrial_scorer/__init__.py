"""Scores how family-friendly the replies of a deployed model are."""
