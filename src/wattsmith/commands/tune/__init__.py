"""`tune` and `landscape`: search a kernel's variants, measured or recorded."""
