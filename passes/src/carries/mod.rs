//! Passes that find carries in portable code and link them into chains.
