"""The papers, each with its claims, figures and learners. The library never imports them."""
