"""Routes through a real proxy. hack/ingress runs this."""
