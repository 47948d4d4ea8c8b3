"""paperdesk"""
