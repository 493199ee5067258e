"""Selecting sharp and diverse frames from videos and image files, with no trained model."""
