"""What lets several threads call the library at once."""

import threading

# scikit-learn's checks and searches swap the process's warning filters, and then put back what they
# found. Two threads that overlap leave one's filters behind for good, so such calls hold this lock.
FILTERS_LOCK = threading.RLock()
