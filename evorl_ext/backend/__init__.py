"""Forms tuned for one kind of hardware. A test holds each to the plain form that it stands for."""
