"""Why a run's methods forget, and what they and the machine cost."""
