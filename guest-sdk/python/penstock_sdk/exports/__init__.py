"""Adapts a plugin to the generated bindings, which exist only inside the component.

componentize-py finds each exported interface as a class of the same name.
"""
