"""Link prediction and the inference of edge relations."""
