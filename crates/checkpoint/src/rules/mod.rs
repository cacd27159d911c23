//! Rules that reshape a checkpoint, as lazy views.
