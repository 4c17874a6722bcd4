name: IAM review
on: pull_request

permissions:
  contents: read
  id-token: write # For Terraform's role.
  security-events: write # For upload-sarif, which in a private repository needs the next too.
  actions: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: arn:aws:iam::111122223333:role/plan
          aws-region: us-east-1
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - working-directory: infra
        run: |
          terraform init -input=false
          terraform plan -input=false -out=plan.out
          terraform show -json plan.out > plan.json
      - id: detector
        uses: OWNER/cloudtrail-detector@A_TAG_OR_COMMIT
        with:
          files: infra/plan.json
          url: https://detector.example.com
        env:
          DETECTOR_TOKEN: ${{ secrets.DETECTOR_TOKEN }}
      - if: ${{ !cancelled() && steps.detector.outputs.sarif }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.detector.outputs.sarif }}
