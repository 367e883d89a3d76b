"""Pages and notebook output. Only this package imports jinja2 and pygments."""
