"""The Streamlit page of `mansu dashboard`, and its charts."""
