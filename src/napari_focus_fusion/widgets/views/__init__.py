"""Pictures inside the widgets: atoms, coded patches and side views."""
