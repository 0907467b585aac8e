"""Hypothesis strategies for arbitrary content."""

from hypothesis import strategies as st

from support.masking_forms import TEXTS_WITH_SECRET

texts = (
    st.text(st.characters() | st.sampled_from('\ud83d"\\\n\0…'))
    | st.sampled_from(TEXTS_WITH_SECRET)
    | st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 999))
)
hashables = st.none() | st.booleans() | st.integers() | st.floats() | texts | st.binary() | st.dates() | st.uuids()
values = st.recursive(
    hashables | st.decimals() | st.complex_numbers() | st.builds(object),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(hashables | st.sampled_from(["type", "data"]), inner)
    ),
)
