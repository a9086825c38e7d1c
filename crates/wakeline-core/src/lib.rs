//! The types and traits that the engines, the relay and the guard share.
