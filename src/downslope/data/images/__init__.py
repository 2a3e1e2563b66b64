"""Images: picture files, folders of them, and arrays or tables of pixels."""
