//! The tuple attribute of Microburst.
