"""Reading files: text, images, archives, folders, manifests and arrays."""
