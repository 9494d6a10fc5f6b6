"""This folder is put on the path of a job, so it holds nothing but the hook."""
