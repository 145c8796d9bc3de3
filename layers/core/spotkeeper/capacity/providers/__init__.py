"""Where machines come from: the calls to EC2 and Auto Scaling, and what each kind of group allows."""
