"""Many files as one array. `members` surveys them, `seams` and `table` join them, and `array` reads them."""
