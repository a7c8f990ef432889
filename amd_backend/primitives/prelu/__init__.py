"""PReLU: ReLU with a learnt slope below 0."""
