"""The one file that is put on the path of a job."""
