"""Every command, agent and API function, on small and large made-up inputs. It has no goals: it is for finding gaps."""
